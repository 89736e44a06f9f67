"""A sandbox's options, with the policies, templates and presets that supply them."""
