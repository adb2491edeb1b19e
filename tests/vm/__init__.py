"""A package, so that a guest is shut down as soon as its tests are over."""
