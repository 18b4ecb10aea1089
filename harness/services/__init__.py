"""Whatever answers a call: model servers, web services, programs and functions."""
