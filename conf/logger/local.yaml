# Nothing leaves this machine.
to: [csv, tensorboard]
