"""What the API asks about records. The dashboard's own questions are in `views`."""
