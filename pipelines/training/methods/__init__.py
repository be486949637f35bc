"""The methods that train the network, each from a job to its outcomes."""
