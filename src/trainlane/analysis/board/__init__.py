"""The board: every pipeline of a store on one page."""
