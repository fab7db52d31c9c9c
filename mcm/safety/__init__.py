"""What every deletion, stop and unlock passes: the claims, the vetoes, the gate and the executor."""
