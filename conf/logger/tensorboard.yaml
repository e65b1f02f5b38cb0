to: [tensorboard]
