# SPDX-License-Identifier: MIT
"""What the scripts share."""
