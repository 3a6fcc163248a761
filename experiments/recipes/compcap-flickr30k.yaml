# The paper trains on Flickr30k as it does on COCO. This recipe has not been run on Flickr30k.
extends: compcap-coco
