"""Reading labelled texts from files, the Hub and memory, and batching them."""
