"""The written code behind the generated classes. It imports none of them."""
