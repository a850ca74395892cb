# A coordinator and a site for each client, on this machine.
name: processes
tls: true  # which also authenticates the nodes, with keys made for the run
port: null  # the SuperLink's, on loopback; null takes a free one
