"""All that erl knows of older formats. Plain data goes in, and comes out in today's format."""
