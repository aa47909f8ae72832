"""Tables, models and stand-ins that several tests share."""
