"""`model=auto`: the best network that the data, the hardware and the time allow."""
