"""FedAvg (McMahan et al. 2017): the clients' weights, averaged by their numbers of rows."""

from flwr.serverapp.strategy import FedAvg

build = FedAvg
