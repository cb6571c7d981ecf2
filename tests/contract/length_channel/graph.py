def logits(texts, vectors, scorer):
    graph = texts.graph
    return graph("Gather", scorer.table, graph("Squeeze", graph("Min", texts.lengths, len(scorer.table) - 1), [1]))
