# For `extract --backbone siglip2-regions`.
extends: transformer-flickr8k-siglip2
backbone: siglip2-regions
