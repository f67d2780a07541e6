"""Runs librdkafka in a share group, as shares_test.go describes. The arguments are ADDR GROUP TOPIC."""
import select
import sys

from confluent_kafka import AcknowledgeType, KafkaException, ShareConsumer

addr, group, topic = sys.argv[1:]
settings = {"bootstrap.servers": addr, "group.id": group, "client.id": "librdkafka", "share.acknowledgement.mode": "explicit"}


def decide(value, deliveries):
    if value.startswith("reject"):
        return "reject"
    return "release" if value.startswith("release") and deliveries == 1 else "accept"


with ShareConsumer(settings) as consumer:
    consumer.subscribe([topic])
    while not select.select([sys.stdin], [], [], 0)[0]:
        reports = []
        for message in consumer.poll(0.2):
            if message.error():
                raise KafkaException(message.error())
            value, deliveries = message.value().decode(), message.delivery_count()
            action = decide(value, deliveries)
            consumer.acknowledge(message, getattr(AcknowledgeType, action.upper()))
            reports.append(f"librdkafka {action} {value} {deliveries}")
        for error in consumer.commit_sync().values():
            if error is not None:
                raise error
        for report in reports:
            print(report, flush=True)
