//! A message gateway that connects webhooks, brokers and files and loses nothing.
