"""What pods and laptops share: stored records, storage, and clients of outside services."""
