"""Each step from the policy gradient to PPO, shown in an experiment."""
