"""How clients talk to a recorder."""
