_target_: cv_pipeline.tasks.losses.CrossEntropy
label_smoothing: 0.1
balance: 0.0  # a class weighs its share of the labels to the power of -balance; 1 makes all classes equal
dice: 0.0     # the weight of a soft Dice term
