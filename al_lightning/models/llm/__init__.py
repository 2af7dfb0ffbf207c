"""Labels from any server with OpenAI's chat API. Importing this loads neither torch nor openai."""
