"""The models that are timed, and their inputs."""
