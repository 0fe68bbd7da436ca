"""The actor and the critic, from raw observations to actions."""
