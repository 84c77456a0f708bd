from django.db import models


class Order(models.Model):
    id = models.IntegerField(primary_key=True)
    item = models.TextField()
