name: inprocess
vectorize: true  # train a round's clients together; false trains them one by one
