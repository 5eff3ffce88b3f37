"""The layers of a network. Each is a fixed description; its weights are a separate dict."""
