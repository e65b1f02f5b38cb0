# A weighted sum of terms. The other files set the weights, and so can you: loss=focal loss.dice=0.5
_target_: cv_pipeline.tasks.losses.Mixture
cross_entropy: 0.0
focal: 0.0
dice: 0.0
mse: 0.0
l1: 0.0
huber: 0.0

label_smoothing: 0.0  # of cross_entropy and focal
gamma: 2.0            # how much focal favours the hard examples
delta: 1.0            # where huber turns from squared to linear, in standard deviations
balance: 0.0          # a class weighs its share of the labels to the power of -balance; 1 makes all classes equal
class_weights: null   # further factors by name, as {rare:5}
reduction: mean       # or sum
