"""Records what something else has launched: a cgroup, or a gVisor container."""
