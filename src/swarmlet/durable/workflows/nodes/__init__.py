"""Each node type is a journaled operation whose value is the node's output. Scripts cannot call them."""
