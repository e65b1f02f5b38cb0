# Pascal VOC 2012 (Everingham et al.), for task=detection or task=segmentation. 2 GB.
defaults:
  - default
  - _self_

download: voc
classes: [background, aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow, diningtable, dog, horse,
          motorbike, person, pottedplant, sheep, sofa, train, tvmonitor]
