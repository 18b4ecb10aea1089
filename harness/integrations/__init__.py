"""What lets code that was not written for this tool make calls, from any thread, task or HTTP library."""
