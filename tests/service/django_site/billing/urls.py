from uuid import uuid4

from django.db import transaction
from django.http import HttpRequest, JsonResponse
from django.urls import include, path

from billing.background import TTL, Export, book, exports, fees
from billing.models import Customer
from latchwork.django import lock_until_commit, lw, outbox


@transaction.atomic
def sign_up(request: HttpRequest) -> JsonResponse:
    customer = Customer.objects.create()
    outbox.schedule(fees, customer.pk, id=customer.pk, every=float(request.POST["every"]), key=customer.pk)
    book(customer.pk, 100, "welcome")
    return JsonResponse({"id": customer.pk})


@transaction.atomic
def leave(request: HttpRequest, customer: int) -> JsonResponse:
    outbox.unschedule(fees, customer)
    book(customer, 0, "goodbye")
    return JsonResponse({})


@transaction.atomic
def transfer(request: HttpRequest, source: int, target: int) -> JsonResponse:
    lock_until_commit(lw.lock_all([f"account:{source}", f"account:{target}"], ttl=TTL))
    amount, reason = int(request.POST["amount"]), f"transfer {uuid4()}"
    book(target, amount, reason)
    book(source, -amount, reason)
    if Customer.objects.get(pk=source).balance < 0:
        transaction.set_rollback(True)
        return JsonResponse({}, status=409)
    return JsonResponse({})


def begin_export(request: HttpRequest, customer: int) -> JsonResponse:
    return JsonResponse({"id": outbox.send(exports, Export(customer, int(request.POST["pages"])), key=customer)})


def export(request: HttpRequest, id: str) -> JsonResponse:
    if request.method == "DELETE":
        outbox.cancel(exports, id, abort=True)
    if message := exports.get(id):
        return JsonResponse({"state": message.state, "progress": message.progress, "result": message.result})
    return JsonResponse({"state": "unknown", "progress": None, "result": None})


urlpatterns = [
    path("customers", sign_up),
    path("customers/<int:customer>/leave", leave),
    path("customers/<int:source>/pay/<int:target>", transfer),
    path("customers/<int:customer>/exports", begin_export),
    path("exports/<id>", export),
    path("latchwork/", include("latchwork.django.urls")),
]
