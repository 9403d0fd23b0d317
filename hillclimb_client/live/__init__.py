"""The full-screen views, `watch` and `top`. Only their commands import this package."""
