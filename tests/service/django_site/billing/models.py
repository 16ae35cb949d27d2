from django.db import models


class Customer(models.Model):
    balance = models.IntegerField(default=0)
    entries = models.IntegerField(default=0)


class Entry(models.Model):
    customer = models.ForeignKey(Customer, models.CASCADE)
    amount = models.IntegerField()
    reason = models.TextField()
