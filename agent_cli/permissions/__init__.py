"""What a tool call may do: the rules, the policy that applies them, and approval."""
