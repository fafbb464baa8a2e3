"""Estimate the weights of networks, by stochastic gradient descent on minibatches."""
