"""The runtimes that Troupe is compared with."""
