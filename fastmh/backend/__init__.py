"""How compiled code is made, cached, called and spread over threads. It knows nothing of sampling."""
