"""The back ends, which compute regions of a graph in place of replay."""
