# Real sites, which `fl-fair site` has connected to the SuperLink of `fl-fair coordinator`.
name: sites
folder: null  # required: the coordinator's folder, or on another machine, a copy without server.key
address: null  # HOST:PORT of the SuperLink, if it is not on this machine
