# CompCap's paper trains on Flickr30k as it does on COCO.
extends: adapatt-coco
