"""Keep the ordered list of models that a thread falls back through.

Example:
  sandboxd pool set claude:sonnet,pi:openrouter/deepseek/deepseek-v4-pro
"""
