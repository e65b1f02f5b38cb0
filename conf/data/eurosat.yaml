# EuroSAT RGB (Helber, Bischke, Dengel and Borth): 27,000 satellite tiles of 10 kinds of land. 90 MB.
defaults:
  - default
  - _self_

download: eurosat
