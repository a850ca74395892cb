"""Every sentence of a report, made from facts. Nothing here draws or prints.

A new sentence goes into the one module whose question it answers, and so reaches the terminal, the
page and a notebook. Those of the first five also reach `verdict`, `diagnosis` or `flags`.

    verdict      What is the outcome, and why?
    who          Who is worse off, and where?
    explanation  What kind of disparity is it?
    action       What should be done, and what does that cost?
    cautions     What must a reader know of the counts?
    budgets      What is the model judged by?
    origin       Which files were read, and how did the run go?
    measures     What do the impact ratios, the calibration and the periods say?
    scores       How do a score or an amount differ, with no threshold?
    controls     How do the groups compare within the strata of controls?
    candidate    Is a second model fairer, and as good?
    assurance    Did a run that trained to its budgets keep them?
    summed       What holds across sites whose own tables the coordinator never saw?
    rule         What must whoever deploys a rule know? `changes` has who gains and loses by it.
    margin       Why has a rule or a certificate less confidence than was aimed at?
    fix          What did the rule of `fl-fair fix` change?
    next_run     Which overrides should be tried next?

`screen` puts the first screen together, and `sections` all that follows it, with the `tables`.
`picture` chooses that screen's bars, and `phrases` has the pieces that many sentences share.
"""
