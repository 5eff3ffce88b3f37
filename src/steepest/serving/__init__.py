"""A saved model behind HTTP. Starlette and Uvicorn are imported only when they are used."""

from steepest.serving.run import create_app, serve

__all__ = ["create_app", "serve"]
