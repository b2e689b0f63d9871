"""The skin model: its shipped feature network, and the teaching of a lot."""
