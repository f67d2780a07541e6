// Prints the values of a topic as a member of a group: consume.js ADDR GROUP TOPIC ROUND_ROBIN.
const { Kafka, PartitionAssigners } = require("kafkajs");

const [addr, groupId, topic, roundRobin] = process.argv.slice(2);

// kafkajs has a name of its own for round robin, so no other client can agree with it.
const name = "roundrobin";
const renamed = (context) => {
  const assigner = PartitionAssigners.roundRobin(context);
  return { ...assigner, name, protocol: (wanted) => ({ ...assigner.protocol(wanted), name }) };
};

const logCreator = () => ({ log }) => console.error(log.message);
const consumer = new Kafka({ brokers: [addr], logCreator }).consumer({
  groupId,
  ...(roundRobin === "true" && { partitionAssigners: [renamed] }),
});
process.on("SIGTERM", () => consumer.disconnect().then(() => process.exit()));

(async () => {
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({ eachMessage: async ({ message }) => console.log(message.value.toString()) });
})();
