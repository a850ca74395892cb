name: inprocess
vectorize: true  # train and evaluate a round's clients together; false asks them one by one
