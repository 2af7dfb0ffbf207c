"""MaxiMin with a kernel (``kernel``) or a ReLU head (``relu``), and what those two need."""
