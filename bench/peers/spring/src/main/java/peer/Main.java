package peer;

import org.springframework.batch.core.BatchStatus;
import org.springframework.batch.core.job.Job;
import org.springframework.batch.core.job.JobExecution;
import org.springframework.batch.core.job.parameters.JobParameters;
import org.springframework.batch.core.job.parameters.JobParametersBuilder;
import org.springframework.batch.core.launch.JobOperator;
import org.springframework.batch.core.repository.JobRepository;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.ApplicationContext;
import org.springframework.core.env.Environment;

/** Runs the job of the active profile, and prints its seconds without those of the start. */
@SpringBootApplication(proxyBeanMethods = false)
public class Main {
  /** The same --instance again restarts a job. After a kill, that needs --recover=true. */
  public static void main(String[] arguments) throws Exception {
    ApplicationContext context = SpringApplication.run(Main.class, arguments);
    Environment settings = context.getEnvironment();
    Job job = context.getBean(Job.class);
    JobOperator operator = context.getBean(JobOperator.class);
    if (settings.getProperty("recover", Boolean.class, false)) {
      JobRepository repository = context.getBean(JobRepository.class);
      repository.findRunningJobExecutions(job.getName()).forEach(operator::recover);
    }
    JobParameters parameters =
        new JobParametersBuilder()
            .addString("instance", settings.getRequiredProperty("instance"))
            .toJobParameters();

    System.out.println("started");
    long start = System.nanoTime();
    JobExecution execution = operator.start(job, parameters);
    System.out.println((System.nanoTime() - start) / 1e9);
    System.exit(execution.getStatus() == BatchStatus.COMPLETED ? 0 : 1);
  }
}
