"""Satellite and airborne products, as they are downloaded."""
